// The data that passes/view writes into the page, and the state that the address holds.

/** What Python words. A number is a link to the instruction of that number. */
type Words = string | number | Phrase | Words[];

interface Phrase {
  text: string;
  style?: string;
  title?: string;
  /** Makes it a link to an instruction. */
  at?: number;
  /** Makes it a link to this change of the address. */
  place?: Partial<State>;
}

type Fact = [title: string, lines: Words[]];

type Block =
  | { kind: "heading" | "paragraph" | "caveat"; words: Words }
  | { kind: "table"; titles: string[]; rows: Words[][]; page: number }
  | { kind: "cards"; cards: Card[]; page: number };

interface Card {
  words: Words;
  facts: Fact[];
}

/** Every value is text, and "" is the default. Instructions are written "computation/name". */
interface State {
  stage: string;
  tab: string;
  /** The selected instruction, or else a selected line that holds none, counted from 1. */
  at: string;
  line: string;
  /** The stage in which `at` is named, if it has to be followed from there. */
  of: string;
  /** The opened calls, outermost first and joined by ">", inside which the selection stands. */
  via: string;
  /** Each opened call as such a chain, joined by ",". */
  open: string;
  find: string;
  group: string;
  size: string;
  box: string;
  step: string;
  stack: string;
  pair: string;
  radius: string;
  theme: string;
  metadata: string;
  wrap: string;
  split: string;
}

/** Gzipped JSON in base64. The type parameter says what it unpacks to. */
type Packed<T> = string & { unpacksTo?: T };

interface Content {
  title: string;
  first: number;
  stages: Stage[];
  /** Stages with the same text share one. */
  modules: Parts[];
  diffs: Pair[];
  reports: Packed<Block[]>[];
}

interface Stage {
  group: string;
  name: string;
  label: string;
  pipeline: string;
  /** What its pass did, and how much of the module that touched, from 0 to 1. */
  change: string;
  changed: number;
  module: number | null;
  error: string | null;
  /** The nearest earlier stage that can be read, and the way from there. Without one, the text is the same. */
  previous: number | null;
  transition: Packed<Transition> | null;
}

interface Pair {
  from: number;
  to: number;
  report: number;
}

/** For each instruction the number of its counterpart, or -1. Events are by the later number. */
interface Transition {
  forward: number[];
  backward: number[];
  events: Record<number, string>;
  endings: Record<number, string>;
}

interface Parts {
  listing: Packed<ListingData>;
  overview: Packed<Overview>;
  memory: Packed<Memory>;
  costs: Packed<Costs>;
  findings: Packed<Findings>;
}

interface Properties {
  opcode: string;
  shape: string;
  source: string;
  scope: string;
  /** "file:line" for each frame of its Python stack. */
  frames: string[];
  summary: Fact[];
  provenance: Fact[];
  /** What each called computation is to the caller, such as "body". */
  roles: string[];
}

interface ListingData {
  lines: string[];
  computations: { name: string; root: number; line: number }[];
  entry: number;
  name: string[];
  computation: number[];
  line: number[];
  operands: number[][];
  called: number[][];
  /** For each parameter of a called computation: its callers, each with the operand that it passes. */
  passed: Record<number, [caller: number, operand: number][]>;
  /** Each property is a column of positions in its own list of values. */
  properties: { [Key in keyof Properties]: Column<Properties[Key]> };
  unfused: Record<number, Words[]>;
  why_no_reasons: string | null;
}

interface Column<T> {
  values: T[];
  positions: number[];
}

interface Costs {
  summary: string;
  blocks: Block[];
  facts: Column<Fact[]>;
  pictures: Column<Picture[]>;
}

/** An array cut into tiles, with the devices that hold each. */
interface Picture {
  title: string;
  caption: string;
  down: string;
  across: string;
  rows: Tile[][];
  is_partial: boolean;
}

type Tile = [devices: string, colour: number];

interface Findings {
  count: number;
  blocks: Block[];
  top: Block[];
  on_line: Record<number, Words[]>;
}

interface Overview {
  headline: Block[];
  loops: Block[];
  computations: Block[];
  measures: Measure[];
  groupings: { name: string; boxes: Box[] }[];
  /** The instruction that each item is, and how often it runs. */
  items: number[];
  /** So many items are whole instructions. The rest are the `parts` of some, which stand in the boxes for them. */
  wholes: number;
  parts: string[];
  runs: string[];
  legend: Legend;
  timeline: Timeline | null;
}

type Legend = [style: string, text: string][];

interface Measure {
  name: string;
  title: string;
  values: number[];
  words: Column<string>;
}

/** The first of a grouping is the whole. Sizes and their words have an entry for each measure. */
interface Box {
  name: string;
  label: string;
  children: number[];
  items: number[];
  sizes: number[];
  words: string[];
  style: string;
}

interface Timeline {
  title: string;
  legend: Legend;
  ticks: [position: number, label: string][];
  /** Positions and lengths are parts of the step. */
  lanes: { name: string; spans: [start: number, length: number, id: number | null, style: string, title: string][] }[];
}

interface Memory {
  blocks: Block[];
  chart: MemoryChart | null;
}

interface MemoryChart {
  steps: number[];
  held: number[];
  peak: number;
  ticks: [bytes: number, label: string][];
  /** The steps that are drawn, which in a long schedule are the fullest of each stretch. */
  drawn: number[];
  stacks: { name: string; groups: string[]; areas: { group: number | null; bytes: number[] }[] }[];
  holdings: Holding[];
}

/** What a buffer holds from one step to another. It `adds` nothing if it lies inside another buffer. */
type Holding = [first: number, last: number, adds: number, groups: number[], cells: Words[]];

/** What the parts of the page know of the whole. */
interface App {
  content: Content;
  state: State;
  stage: number;
  listing: import("./listing.js").Listing;
  overview: Overview;
  costs: Costs;
  findings: Findings;
  selected: number | undefined;
  /** A step replaces the entry in the browser's history, and any other move adds one. */
  go(change: Partial<State>, how?: "step"): void;
  link(change: Partial<State>, how?: "step"): Attributes;
  /** The change that selects an instruction. */
  placeOf(id: number, via?: number[]): Partial<State>;
}

type Attributes = Record<string, string | number | boolean | ((event: never) => void)>;
type Child = Node | string | null | undefined | false | Child[];
