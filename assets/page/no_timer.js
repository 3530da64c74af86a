// Stop the timer of Gradio's "Loading" screen. It outlives that screen, and asks for sixty frames a second for as long
// as the page is open, which takes time from the models. Its module keeps `requestAnimationFrame` as it finds it, and
// uses it for nothing else that we need. So ui/delivery.py imports this one, then that one, and then calls `restore`.

const real = window.requestAnimationFrame;
window.requestAnimationFrame = () => 0;

export function restore() {
  window.requestAnimationFrame = real;
}
