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

/** What lazy.js uses of the configuration that Gradio puts in the page. */
interface GradioConfig {
  components: GradioComponent[];
  dependencies: { inputs: number[]; targets: [number, string][] }[];
  page: Record<string, { layout: LayoutNode; components: number[] }>;
}

interface GradioComponent {
  id: number;
  type: string;
  props: Record<string, unknown>;
}

interface LayoutNode {
  id: number;
  children?: LayoutNode[];
}
