// For the type checker only. stepscope/components/sync/ has the Python side of each.

/** A panel's `wire` holds this; see wiring.py. */
interface Layout {
  panel: string;
  page: number;
  wire: number;
  fields: { name: string; id: number; value: unknown; isText: boolean }[];
  outputs: { id: number; element: string | null }[];
  actions: { source: number; view: string | null; event: string; kind: "press" | "slide" | "upload" }[];
  longestText: number;
  longestLink: number;
}

type Edits = Record<string, { was: unknown; now: unknown }>;

/** An `Event` of messages.py, before it has a number. */
interface Happening {
  panel: string;
  link?: string;
  opening?: { saved: string; drafts: Record<string, string> };
  edits?: Edits;
  action?: number;
  given?: unknown;
}

/** See screen.py. */
interface Change {
  draw: number;
  panel: string;
  target: number | null;
  name: string;
  value: any;
}

interface Answer {
  draw: number;
  handled: number;
  busy: boolean;
  changes: Change[];
}

/** By the id of each panel's wire, for the Gradio events of wiring.py. */
declare var stepscopeForms: Record<number, unknown>;
