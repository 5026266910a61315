// One scene on one canvas, drawn by Spark. reconstruction/export/preview.py writes the files that are read here.

import {
  OrbitControls,
  PerspectiveCamera,
  Quaternion,
  Scene,
  SparkRenderer,
  SplatMesh,
  SplatSkinning,
  Vector3,
  Vector4,
  WebGLRenderer,
} from "../libraries/bundle.mjs";

export class Stage {
  #renderer = new WebGLRenderer();
  #scene = new Scene();
  #camera = new PerspectiveCamera();
  #controls = new OrbitControls(this.#camera, this.#renderer.domElement);
  #spark = new SparkRenderer({
    renderer: this.#renderer,
    autoUpdate: false,
    enableLod: false,
    accumExtSplats: true, // positions in float32
    sortRadial: false, // by z, as the splats were fitted
    blurAmount: 0,
    maxStdDev: 3.3, // where an opaque splat fades below 1/255
    maxPixelRadius: 4096,
    clipXY: 2,
  });
  #mesh;
  #view; // the recorded camera whose lens is in use

  /** `read(filename)` fetches a file. `changed(released)` asks for a picture, and tells if the user took the camera. */
  static async load(read, changed) {
    const timeline = await (await read("timeline.json")).json();
    const bones = timeline.moments[0].bones;
    const skin = bones && new Uint8Array(await (await read("skin.bin")).arrayBuffer());
    const fileBytes = await (await read("scene.ply")).arrayBuffer();
    const mesh = await new SplatMesh({ fileBytes, fileType: "ply", extSplats: true, editable: false }).initialized;
    mesh.rotation.x = Math.PI; // the scene has y down
    if (bones) {
      mesh.skinning = new SplatSkinning({ mesh, numSplats: skin.length / 8, numBones: bones.length });
      const [indices, weights] = [new Vector4(), new Vector4()];
      for (let at = 0; at < skin.length; at += 8) {
        mesh.skinning.setSplatBones(at / 8, indices.fromArray(skin, at), weights.fromArray(skin, at + 4).divideScalar(255));
      }
      mesh.updateGenerator();
    }
    return new Stage(timeline, mesh, changed);
  }

  constructor(timeline, mesh, changed) {
    this.timeline = timeline;
    this.moves = Boolean(mesh.skinning);
    this.canvas = this.#renderer.domElement;
    this.#mesh = mesh;
    this.#view = timeline.moments[0].camera;
    this.#scene.add(this.#spark, mesh);
    this.#controls.addEventListener("start", () => changed(true));
    this.#controls.addEventListener("change", () => changed(false));
    // The controls follow a drag on the document, and Nodes 2.0 does not let these events get there.
    for (const type of ["pointermove", "pointerup"]) {
      this.canvas.addEventListener(type, (event) => {
        if (this.canvas.hasPointerCapture(event.pointerId)) document.dispatchEvent(new PointerEvent(type, event));
      });
    }
    this.canvas.addEventListener("webglcontextrestored", () => changed(false));
  }

  /** The scene at one of the timeline's moments, through that moment's camera if `follow`. */
  async draw(tick, follow) {
    const { camera: view, bones } = this.timeline.moments[tick];
    if (follow) {
      this.#view = view;
      const { x, y, z, w } = view.quaternion;
      this.#camera.position.copy(view.position);
      this.#camera.quaternion.set(x, y, z, w);
      this.#controls.target.copy(view.target);
    }
    if (bones) {
      bones.forEach(([w, x, y, z, ...shift], bone) =>
        this.#mesh.skinning.setBoneQuatPos(bone, new Quaternion(x, y, z, w), new Vector3(...shift)),
      );
      this.#mesh.skinning.updateBones();
    }
    this.#scene.updateMatrixWorld();
    await this.#spark.update({ scene: this.#scene, camera: this.#camera }); // poses and sorts
    if (!this.canvas.clientWidth || !this.canvas.clientHeight) return; // hidden or disposed of meanwhile
    this.#fit();
    this.#renderer.render(this.#scene, this.#camera);
  }

  /** Show the whole recorded frame, as large as it fits. */
  #fit() {
    const density = Math.min(devicePixelRatio, 2);
    const [width, height] = [this.canvas.clientWidth, this.canvas.clientHeight].map((side) => Math.ceil(side * density));
    if (width !== this.canvas.width || height !== this.canvas.height) this.#renderer.setSize(width, height, false);

    const { timeline } = this;
    const zoom = Math.min(width / timeline.width, height / timeline.height); // canvas pixels to a recorded one
    const slope = Math.tan((this.#view.fov * Math.PI) / 360) / Math.max(timeline.width, timeline.height);
    const distance = this.#camera.position.distanceTo(this.#controls.target);
    const fov = (Math.atan((slope * height) / zoom) * 360) / Math.PI;
    Object.assign(this.#camera, { fov, aspect: width / height, near: distance / 300, far: distance * 10_000 });
    this.#camera.updateProjectionMatrix();
    this.#spark.preBlurAmount = timeline.blur * Math.max(1, zoom) ** 2; // a fit relies on the renderer's blur
  }

  dispose() {
    for (const part of [this.#controls, this.#spark, this.#mesh, this.#renderer]) part.dispose();
    this.#renderer.forceContextLoss();
    this.canvas.remove();
  }
}
