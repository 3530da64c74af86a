// For the type checker only.

declare const Plotly: { react(...figure: unknown[]): Promise<unknown>; purge(plot: Element): void };

/** What `scripted` in stepscope/components/sync/view.py gives to a module's `mount`. The first five are Gradio's. */
interface Mounted {
  element: HTMLElement;
  trigger(event: string, data?: object): void;
  props: { value: any };
  server: Record<string, (argument: object) => Promise<any>>;
  watch(prop: string, callback: () => void): void;
  root: string;
  folder: string;
  plotly: string;
  styles: string[];
}
