// Puts a player on each Preview node. ComfyUI loads every .js in web/ as it starts, so all else is .mjs.

import { api } from "../../scripts/api.js";
import { app } from "../../scripts/app.js";
import { Player } from "./viewer/player.mjs";

const players = new Map(); // by node

function show(node, output) {
  const [subfolder] = output?.steerx_preview ?? [];
  const address = (filename) => api.apiURL(`/view?${new URLSearchParams({ type: "temp", subfolder, filename })}`);
  if (subfolder) players.get(node)?.open(subfolder, address);
}

// Undo, and a change of tab, make the nodes anew but keep their outputs.
function restore(outputs) {
  for (const node of players.keys()) {
    show(node, outputs?.[node.graph.isRootGraph ? node.id : `${node.graph.id}:${node.id}`]);
  }
}

function after(node, name, callback) {
  const earlier = node[name];
  node[name] = function (...values) {
    earlier?.apply(this, values);
    callback(...values);
  };
}

app.registerExtension({
  name: "SteerX.Preview",
  onNodeOutputsUpdated: restore,
  afterConfigureGraph: () => restore(app.nodeOutputs),

  nodeCreated(node) {
    if (node.comfyClass === "SteerXScoreClips") node.setSize([560, 460]); // or its ranking is too small to read
    if (node.comfyClass !== "SteerXPreview") return;
    const fps = node.widgets.find((widget) => widget.name === "fps");
    const player = new Player(() => fps.value);
    // The side panel would give the player its own width, on the node too.
    const options = { serialize: false, hideOnZoom: false, hideInPanel: true, getMinHeight: () => 120 };
    node.addDOMWidget("viewer", "steerx_preview", player.element, options).serialize = false;
    node.setSize([480, 420]);
    after(node, "onAdded", () => players.set(node, player));
    after(node, "onExecuted", (output) => show(node, output));
    after(node, "onRemoved", () => {
      players.delete(node);
      player.close();
    });
  },
});
