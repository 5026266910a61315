// The Preview node's controls and its clock. Nothing is drawn, and no timer runs, unless something changes in sight.

const STYLE = `
  .steerx-player { display: flex; flex-direction: column; gap: 4px; width: 100%; height: 100%; min-height: 110px;
    font: 12px sans-serif; color: var(--input-text, #ddd); outline: none }
  .steerx-player .screen { position: relative; flex: 1; background: #000 }
  .steerx-player canvas { position: absolute; inset: 0; width: 100%; height: 100%; cursor: grab !important }
  .steerx-player p { position: absolute; inset: auto 0 0; z-index: 1; margin: 0; padding: 6px; color: #ddd;
    background: #000a; pointer-events: none }
  .steerx-player p:empty { display: none }
  .steerx-player fieldset { display: flex; align-items: center; gap: 6px; min-width: 0; margin: 0; padding: 0; border: 0;
    white-space: nowrap }
  .steerx-player [name=play] { width: 52px; height: 22px; flex: none; cursor: pointer; font: inherit; color: inherit;
    background: var(--comfy-input-bg, #222); border: 1px solid var(--border-color, #555); border-radius: 4px }
  .steerx-player [name=time] { flex: 1; width: 0 }
  .steerx-player output { min-width: 42px; text-align: right; font-variant-numeric: tabular-nums }
  .steerx-player label { display: flex; align-items: center; gap: 2px }`;
const LAYOUT = `
  <div class="screen"><p role="status"></p></div>
  <fieldset disabled>
    <button type="button" name="play">Play</button>
    <input type="range" name="time" aria-label="Time" max="0">
    <output name="frame"></output>
    <label title="Look through the clip's own camera. Dragging the picture lets go of it.">
      <input type="checkbox" name="follow" checked>Follow
    </label>
  </fieldset>`;
const EMPTY = "Run the workflow to see the scene.";
const UNMEASURED = "The camera did not travel, so the depth is a guess.";

document.head.append(Object.assign(document.createElement("style"), { textContent: STYLE }));

export class Player {
  element = Object.assign(document.createElement("div"), { className: "steerx-player", innerHTML: LAYOUT, tabIndex: -1 });
  #screen = this.element.querySelector(".screen");
  #status = this.element.querySelector("p");
  #bar = this.element.querySelector("fieldset");
  #inputs = this.#bar.elements;
  #sizes = new ResizeObserver(() => this.#redraw());
  #sight = new IntersectionObserver((changes) => {
    this.#visible = changes.at(-1).isIntersecting;
    this.#redraw();
  });
  #fps;
  #session = null; // the scene that is open or opening: { name, loading, stage, dirty, drawing }
  #visible = false;
  #playing = null; // { tick, time }: where the clock stood, and when

  constructor(fps) {
    this.#fps = fps;
    this.#status.textContent = EMPTY;
    const { play, time, follow } = this.#inputs;
    const seek = (playing) => {
      if (!this.#session.stage.moves) follow.checked = true; // in a still scene only the camera has a time
      this.#play(playing);
    };
    play.onclick = () => (this.#playing ? this.#play(false) : seek(true));
    time.oninput = () => seek(false);
    follow.onchange = () => this.#redraw();

    // In Nodes 2.0 the wheel goes to the graph unless a focused widget claims it.
    this.element.dataset.captureWheel = "true";
    this.element.onpointerdown = () => this.element.focus({ preventScroll: true });
    this.element.oncontextmenu = (event) => event.stopPropagation();
  }

  /** Show the scene called `name`, whose files lie at `address(filename)`. */
  async open(name, address) {
    if (name === this.#session?.name) return;
    this.close();
    const session = (this.#session = { name, loading: new AbortController() });
    this.#status.textContent = "Loading…";
    this.element.ariaBusy = true;

    async function read(filename) {
      const reply = await fetch(address(filename), { signal: session.loading.signal });
      if (!reply.ok) throw new Error("its files are gone. Run the workflow again.");
      return reply;
    }

    try {
      const { Stage } = await import("./stage.mjs");
      const stage = await Stage.load(read, (released) => {
        if (released) this.#inputs.follow.checked = false;
        this.#redraw();
      });
      if (session !== this.#session) return stage.dispose();
      session.stage = stage;
      const { moments, depthMeasured } = stage.timeline;
      Object.assign(this.#inputs.time, { max: moments.length - 1, value: (moments.length - 1) / 2 });
      this.#inputs.follow.checked = true;
      this.#bar.disabled = false;
      this.#status.textContent = depthMeasured ? "" : UNMEASURED;
      this.#screen.append(stage.canvas);
      this.#sizes.observe(this.#screen);
      this.#sight.observe(this.#screen);
    } catch (error) {
      this.#fail(session, error);
    }
  }

  /** Give back the WebGL context, the sorting thread and the splats. */
  close() {
    this.#sizes.disconnect();
    this.#sight.disconnect();
    this.#session?.loading.abort();
    this.#session?.stage?.dispose();
    this.#session = null;
    this.#visible = false;
    this.#play(false);
    this.#bar.disabled = true;
    this.#status.textContent = EMPTY;
    this.element.ariaBusy = false;
  }

  #fail(session, error) {
    if (session !== this.#session) return;
    this.close();
    this.#status.textContent = `Cannot show the scene: ${error.message ?? error}`;
  }

  /** Go to the slider's time, and play on from there or stay. */
  #play(playing) {
    this.#playing = playing ? { tick: this.#inputs.time.valueAsNumber, time: performance.now() } : null;
    this.#inputs.play.textContent = playing ? "Pause" : "Play";
    this.#redraw();
  }

  async #redraw() {
    const session = this.#session;
    if (!session?.stage) return;
    session.dirty = true;
    if (session.drawing) return;
    session.drawing = this.element.ariaBusy = true;
    try {
      while (true) {
        await new Promise(requestAnimationFrame);
        if (session !== this.#session) return;
        if (!(session.dirty || this.#playing) || !this.#visible) break;
        if (this.#advance(session.stage.timeline) || session.dirty) await this.#draw(session);
      }
      session.drawing = this.element.ariaBusy = false;
    } catch (error) {
      this.#fail(session, error);
    }
  }

  /** Move the slider with the clock, and say whether it moved. */
  #advance({ moments, ticksPerFrame }) {
    if (!this.#playing) return false;
    const { time } = this.#inputs;
    const [before, now] = [time.value, performance.now()];
    const tick = this.#playing.tick + ((now - this.#playing.time) / 1000) * this.#fps() * ticksPerFrame;
    this.#playing = { tick: tick % moments.length, time: now };
    time.value = Math.floor(this.#playing.tick);
    return time.value !== before;
  }

  #draw(session) {
    const { time, frame, follow } = this.#inputs;
    const count = (tick) => Math.round(tick / session.stage.timeline.ticksPerFrame) + 1;
    frame.value = `${count(time.value)} / ${count(time.max)}`;
    session.dirty = false;
    return session.stage.draw(time.valueAsNumber, follow.checked);
  }
}
