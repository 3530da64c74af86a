// Texts of three kinds, for asking which experts each topic uses. They were written for this page.

export const TOPICS = {
  Code: `def count_words(path):
    counts = {}
    with open(path, encoding="utf-8") as file:
        for line in file:
            for word in line.lower().split():
                counts[word] = counts.get(word, 0) + 1
    return sorted(counts.items(), key=lambda item: -item[1])

async function loadUser(id) {
  const response = await fetch("/api/users/" + id);
  if (!response.ok) throw new Error(response.statusText);
  return response.json();
}

class Stack:
    def __init__(self):
        self.items = []

    def pop(self):
        if not self.items:
            raise IndexError("empty stack")
        return self.items.pop()

SELECT name, SUM(total) FROM orders GROUP BY name ORDER BY name;`,
  Maths: `Solve 2x^2 - 8x + 6 = 0. Dividing by 2 gives x^2 - 4x + 3 = 0, so (x - 1)(x - 3) = 0, and x = 1 or x = 3.
The derivative of f(x) = x^3 + 5x is f'(x) = 3x^2 + 5, which is positive for every real x, so f is increasing.
Let n be odd, so that n = 2k + 1. Then n^2 = 4k(k + 1) + 1, and since k(k + 1) is even, n^2 leaves remainder 1 when divided by 8.
Two dice show a sum of 7 in 6 of the 36 cases, so the probability is 6/36 = 1/6.
A right triangle with legs 5 and 12 has hypotenuse 13, because 25 + 144 = 169.`,
  Prose: `The ferry was late again, and nobody on the quay seemed to mind. An old woman sat on her suitcase and peeled an orange, handing the pieces to a boy who was not hers. Behind them the town climbed the hill in rows of pale houses, with washing strung between the windows. Marta had promised herself that she would not look back, and so she watched the gulls instead, and thought about the letter in her coat. Her brother had written only three lines. The roof had been mended, the pear tree had come down in the storm, and their mother had begun to ask for her by name. When the boat came round the headland at last, she found that she had already picked up her bag.`,
};

export const PROMPTS = [
  "Beat the eggs with a pinch of salt, melt the butter over a low flame, and stir gently until they are only just set. Serve them at once on warm toast, with pepper and a few chives.",
  "Battez les œufs avec une pincée de sel, faites fondre le beurre à feu doux, et remuez doucement jusqu'à ce qu'ils soient à peine pris. Servez-les aussitôt sur du pain grillé, avec du poivre et un peu de ciboulette.",
];
