// Plays the `Film` inside each .player, with three.js. Nothing is built until it is in view.
const SKY = 0xf2f6fb;
const calm = matchMedia("(prefers-reduced-motion: reduce)").matches;

async function unpack({ columns, unit, data }) {
  const bytes = new Blob([Uint8Array.from(atob(data), (letter) => letter.charCodeAt(0))]);
  const stream = bytes.stream().pipeThrough(new DecompressionStream("deflate"));
  const steps = new Int32Array(await new Response(stream).arrayBuffer());
  for (let k = columns; k < steps.length; k++) steps[k] += steps[k - columns];
  return Float32Array.from(steps, (whole) => whole * unit);
}

async function geometry([vertices, faces]) {
  const made = new THREE.BufferGeometry();
  made.setAttribute("position", new THREE.BufferAttribute(await unpack(vertices), 3));
  made.setIndex(Array.from(await unpack(faces)));
  made.computeVertexNormals();
  return made;
}

function floor(height, distance) {
  const tile = 10 ** Math.round(Math.log10(distance / 3)) / 2;
  const squares = [226, 212, 212, 226].flatMap((grey) => [grey, grey + 4, grey + 9, 255]);
  const map = new THREE.DataTexture(Uint8Array.from(squares), 2, 2);
  map.wrapS = map.wrapT = THREE.RepeatWrapping;
  map.repeat.set(40, 40);
  map.needsUpdate = true;
  const plane = new THREE.PlaneGeometry(80 * tile, 80 * tile);
  const tiles = new THREE.Mesh(plane, new THREE.MeshLambertMaterial({ map }));
  tiles.receiveShadow = true;
  // It moves with the camera by whole pairs of tiles, and so seems still and endless.
  const snap = (at) => 2 * tile * Math.round(at / (2 * tile));
  tiles.follow = ({ x, y }) => tiles.position.set(snap(x), snap(y), height - distance / 2000);
  return tiles;
}

// A clip as a scene, with a function that poses it at a time in s and returns its focus.
async function build(clip, meshes) {
  const scene = new THREE.Scene(), distance = clip.viewpoint[2], layers = [];
  const sun = new THREE.DirectionalLight(0xffffff, 0.42), sky = new THREE.HemisphereLight(0xffffff, 0xa0a8b4, 0.72);
  const ground = clip.floor === null ? null : floor(clip.floor, distance);
  sky.position.set(0, 0, 1);
  sun.castShadow = Boolean(ground);
  sun.shadow.mapSize.set(1024, 1024);
  Object.assign(sun.shadow.camera, { left: -distance, right: distance, bottom: -distance, top: distance, near: distance / 10, far: 4 * distance });
  scene.add(sun, sun.target, sky, ...(ground ? [ground] : []));
  for (const [order, { parts, poses, name, colour, opacity }] of clip.layers.entries()) {
    const group = new THREE.Group(), ghost = opacity < 1;
    for (let k = 0; k < poses.columns / 7; k++) group.add(new THREE.Group());
    for (const [body, mesh, own] of parts) {
      const color = colour || new THREE.Color(...own);
      // Where layers coincide, the offset lets the later one show evenly.
      const offset = { polygonOffset: ghost, polygonOffsetFactor: -order, polygonOffsetUnits: -4 * order };
      const part = new THREE.Mesh(meshes[mesh], new THREE.MeshPhongMaterial({ color, opacity, transparent: ghost, ...offset }));
      group.children[body].add(Object.assign(part, { castShadow: !ghost, renderOrder: order }));
    }
    scene.add(group);
    layers.push({ group, name, columns: poses.columns, rows: await unpack(poses) });
  }
  const path = await unpack(clip.focus), last = path.length / 3 - 1;
  function pose(time) {
    const at = Math.min(time / clip.period, last), frames = [Math.floor(at), Math.ceil(at)];
    const point = (rows, ...starts) => starts.map((k) => new THREE.Vector3().fromArray(rows, k)).reduce((a, b) => a.lerp(b, at % 1));
    for (const { group, columns, rows } of layers)
      group.children.forEach((body, k) => {
        const starts = frames.map((frame) => frame * columns + 7 * k);
        const [from, to] = starts.map((i) => new THREE.Quaternion(rows[i + 4], rows[i + 5], rows[i + 6], rows[i + 3]));
        body.position.copy(point(rows, ...starts));
        body.quaternion.copy(from.slerp(to, at % 1).normalize());
      });
    const focus = point(path, 3 * frames[0], 3 * frames[1]), heading = clip.viewpoint[0] + 2.4;
    sun.target.position.copy(focus);
    sun.position.set(Math.cos(heading), Math.sin(heading), 1.7).multiplyScalar(distance).add(focus);
    ground?.follow(focus);
    return focus;
  }
  return { ...clip, scene, layers, pose, seconds: last * clip.period };
}

async function start(player) {
  const find = (selector) => player.querySelector(selector), canvas = find("canvas"), slider = find("[type=range]");
  const renderer = new THREE.WebGLRenderer({ canvas, antialias: true });
  const film = JSON.parse(find("script").textContent), meshes = await Promise.all(film.meshes.map(geometry));
  const clips = await Promise.all(film.clips.map((clip) => build(clip, meshes)));
  const camera = new THREE.PerspectiveCamera(39.3);
  const chosen = () => clips[find("[type=radio]:checked").value];
  let clip = chosen(), [heading, pitch, distance] = clip.viewpoint, time = 0, playing = !calm, then = null, asked = false;
  camera.up.set(0, 0, 1);
  renderer.setClearColor(SKY);
  renderer.setPixelRatio(Math.min(devicePixelRatio, 2));
  renderer.shadowMap.enabled = true;

  function draw(now) {
    const running = playing && player.inView, pause = 0.6 * clip.speed;
    if (running && then !== null) time = (time + (clip.speed * (now - then)) / 1000) % (clip.seconds + pause);
    [then, asked] = [running ? now : null, false];
    const focus = clip.pose(time), shown = Math.min(time, clip.seconds);
    camera.position.set(Math.cos(heading), Math.sin(heading), Math.tan(pitch)).setLength(-distance).add(focus);
    camera.lookAt(focus);
    Object.assign(camera, { aspect: canvas.clientWidth / canvas.clientHeight, near: distance / 30, far: 30 * distance }).updateProjectionMatrix();
    clip.scene.fog = Object.assign(clip.scene.fog ?? new THREE.Fog(SKY), { near: 1.3 * distance, far: 3.2 * distance });
    const hidden = [...player.querySelectorAll("[type=checkbox]:not(:checked)")].map((box) => box.value);
    for (const { group, name } of clip.layers) group.visible = !hidden.includes(name);
    renderer.render(clip.scene, camera);
    Object.assign(slider, { max: clip.seconds, value: shown });
    find("output").textContent = `${shown.toFixed(2)} s`;
    find(".toggle").textContent = playing ? "Pause" : "Play";
    find("figcaption").textContent = clip.caption;
    if (running) player.redraw();
  }
  player.redraw = () => asked || (asked = requestAnimationFrame(draw));
  const on = (element, kind, act) => element.addEventListener(kind, (event) => (act(event), player.redraw()));
  on(find(".toggle"), "click", () => (playing = !playing));
  on(slider, "input", () => ([time, playing] = [slider.valueAsNumber, false]));
  on(find(".nearer"), "click", () => (distance /= 1.4));
  on(find(".further"), "click", () => (distance *= 1.4));
  on(player, "change", ({ target }) => target.type === "radio" && ([clip, time] = [chosen(), 0]));
  let grip = null;
  canvas.onpointerdown = (event) => canvas.setPointerCapture((grip = event).pointerId);
  canvas.onpointerup = canvas.onpointercancel = () => (grip = null);
  canvas.onpointermove = (event) => {
    if (!grip) return;
    heading -= (event.clientX - grip.clientX) / 120;
    pitch = THREE.MathUtils.clamp(pitch - (event.clientY - grip.clientY) / 120, -1.5, 0.3);
    grip = event;
    player.redraw();
  };
  new ResizeObserver(() => (renderer.setSize(canvas.clientWidth, canvas.clientHeight, false), player.redraw())).observe(canvas);
}

const watcher = new IntersectionObserver((entries) => {
  for (const { target: player, isIntersecting } of entries) {
    player.inView = isIntersecting;
    player.redraw?.();
    if (isIntersecting)
      player.started ??= start(player).catch((error) => {
        player.querySelector("figcaption").textContent = `This browser cannot show 3D: ${error.message}`;
      });
  }
});
document.querySelectorAll(".player").forEach((player) => watcher.observe(player));
