"""Every word of the trade is explained where it stands: by hover, tap or keyboard."""

from markupsafe import Markup

TERMS = {
    "checkpoint": "A copy of a model, saved at one moment of its training, like a photo of a child at one age.",
    "completer": "It has only read text, so it carries on from your words. It does not answer questions.",
    "chat": "It had extra training on conversations, so it answers you, and remembers what was said.",
    "step": "One round of practice: the model guesses at some text, and is corrected a little.",
    "strength": "How much of training's change this model keeps: 1 is all of it, and 0 is none. It is a real model, "
    "which often forgets less than the whole checkpoint does.",
    "tokens": "Models read and write in tokens: words or pieces of words. This is how many it had practised on.",
    "chance": "A model writes one token (a word or a piece of one) at a time, and first gives every possible token "
    "a chance of coming next.",
    "bits": "How surprised a model is by a text, for each letter of it. Lower is better, and it is fair between "
    "any two models.",
    "loss": "How wrong the model's guesses at the next piece of text were. Lower is better.",
    "val_loss": "Its loss on text that was kept out of training: the validation loss. If this rises while the "
    "loss falls, it is learning its examples by heart.",
    "reward": "The score that training gave the model's own answers, and taught it to raise. Higher is better.",
    "lr": "How large a correction each step of training was making at this point.",
    "parameters": "The numbers inside the model that training adjusts. More of them can hold more.",
    "engine": "The program that runs the model, and how exactly its numbers are kept: float32 is exact, float16 "
    "very nearly so, bfloat16 is the rougher kind that most models are trained in, and names with a Q are "
    "compressed. “Checked” means that its answers were compared with float32’s.",
    "seed": "Models roll dice to choose each token. All panes share the rolls, which this number sets, so a "
    "difference between them comes from the models.",
    "speed": "Tokens are words or pieces of words. This is how many are written each second.",
    "first": "How long the latest reply took to start, once its model was loaded.",
    "queue": "Requests that are waiting for a model to load, or for their turn.",
    "evictions": "How often an idle model was unloaded to make room for another.",
    "memory": "A model must be in the server's memory (RAM) to run. Models may use only part of it: past that cap, "
    "an idle one is unloaded.",
    "gpu": "A graphics card, which runs models far faster than the processor does. A model must fit in the card's "
    "own memory, beside whatever else uses it, such as a run that is still training.",
    "probe": "A number inside the model that its makers chose to show. It is read again each time the model "
    "writes a token.",
    "cached": "These very weights were given the same words, settings and seed before, so the reply was kept and "
    "is shown at once.",
    "samples": "A model rolls dice for each token, so one reply may be luck. What all five have in common is what "
    "it has learnt.",
    "perplexity": "As unsure as if it chose evenly among this many tokens at each step. Lower is better. It "
    "compares only models that cut text into the same tokens.",
    "kl": "How different its guesses are from those of Before, over every token that could have come next. 0 means "
    "the very same guesses. In nats per token.",
    "agreement": "How often its likeliest next token is the same as that of Before.",
    "layer": "A model is a stack of layers. Text enters at the first, and the guess comes out of the last.",
    "attention": "The part of a layer that looks back at earlier tokens.",
    "mlp": "The part of a layer that works on each token alone. Much of what a model knows is kept here.",
    "norm": "A few numbers that keep a layer's signals at a steady size.",
    "experts": "Some models keep many small networks, called experts, in each layer. For each token, a router "
    "picks a few of them, and the others rest.",
    "active": "The numbers that one token passes through. The rest belong to experts that were not picked.",
    "balance": "How evenly the work is spread. 100% means that every expert gets the same share; 25% is as if a "
    "quarter of them did it all.",
    "unused": "Experts that no token counted here was sent to. A short reply leaves many unused.",
    "hits": "How often a picked expert was already in memory, since this model was loaded.",
    "fetched": "What had to be downloaded for each token read or written, on average since this model was loaded.",
    "overlap": "The share of the work that went to the same experts. 100% means the very same use of them.",
    "interval": "Other questions of the same sort would give a slightly different score. This range holds the "
    "true one 19 times out of 20 (a 95% interval).",
    "precision": "Of the times that it gave this label, how often that was right.",
    "recall": "Of the times that this label was wanted, how often it gave it.",
    "macro-f1": "F1 joins a label's precision and recall into one score. Macro F1 is the average over the labels, "
    "so a rare label counts as much as a common one.",
    "clear": "Both checkpoints get the same questions. If other questions of the same sort could easily have "
    "tipped it the other way, it says: no clear difference.",
    "kept": "These very weights have answered these questions before, so their results were kept and are shown "
    "at once.",
    "rating": "Like a chess rating, worked out from who beat whom (a Bradley-Terry model). The average is 1,000, "
    "and a lead of 200 points means winning about three rounds in four.",
    "reach": "Few votes leave much room for luck. The true rating lies within this bar 19 times out of 20, and "
    "more votes make it shorter.",
}


def term(name: str, label: str) -> Markup:
    button = Markup('<button type="button" class="term" data-term="{}" data-tip="{}">{}</button>')
    return button.format(name, TERMS[name], label)
