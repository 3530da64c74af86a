export function mount(app, panels) {}
