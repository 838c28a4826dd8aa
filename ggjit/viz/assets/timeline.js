// Draws each timeline: a lane for each device and link, and a bar for each step and copy.

const MOST_TIME_ZOOM = 4096;

// Returns a function that marks the bars of a card.
function drawTimelines(goTo) {
  const panel = byId("timeline");
  const endOf = (intervals) => intervals.reduce((last, { end }) => Math.max(last, end), 0);
  const duration = Math.max(...data.timelines.map(([, intervals]) => endOf(intervals)), 1e-12);
  const [labels, tracks, axis] = ["labels", "tracks", "axis"].map((name) => element("div", name));
  const scroller = element("div", "scroller", tracks);
  const lanes = []; // the bars of each, in order
  let zoom = 1;
  let current = null;

  for (const [kind, intervals] of data.timelines) {
    labels.append(element("div", "kind", `${kind} ${timeText(endOf(intervals))}`));
    tracks.append(element("div", "kind"));
    for (const [name, label, device] of data.lanes) {
      const bars = intervals.filter(({ lane }) => lane === name).map((each) => barOf(each, lanes.length));
      const track = coloured(element("div", "lane"), device);
      for (const bar of bars) track.append(bar);
      labels.append(element("div", "lane muted", label));
      tracks.append(track);
      lanes.push(bars);
    }
  }
  tracks.append(axis);
  panel.append(labels, scroller);

  function barOf(interval, lane) {
    const copy = data.copies[interval.copy];
    const card = copy ? items[copy.card] : stepCards[interval.step];
    const name = copy ? copy.name : card.nodes.map(({ op, name }) => `${op} ${name}`.trim()).join(", ");
    const bar = element("div", `bar${copy ? " copy" : ""}${interval.critical ? " critical" : ""}`, element("span", "", name));
    bar.style.left = `${(100 * interval.start) / duration}%`;
    bar.style.width = `${(100 * (interval.end - interval.start)) / duration}%`;
    const times = `${timeText(interval.end - interval.start)}, from ${timeText(interval.start)}`;
    bar.title = `${copy ? `copy of ${sizeText(copy.bytes)}` : `step ${interval.step}`}: ${name}\n${times}`;
    bar.onclick = () => choose(bar);
    return Object.assign(bar, { card, lane, start: interval.start });
  }

  function choose(bar) {
    if (bar) goTo((current = bar).card);
  }

  function drawAxis() {
    const shown = duration / zoom;
    const most = Math.max(2, scroller.clientWidth / 90);
    const power = 10 ** Math.floor(Math.log10(shown / most));
    const unit = power * [1, 2, 5, 10].find((factor) => shown / (factor * power) <= most);
    const from = (scroller.scrollLeft / (tracks.clientWidth || 1)) * duration;
    axis.replaceChildren();
    for (let tick = Math.ceil(from / unit); tick * unit <= Math.min(from + shown, duration); tick++) {
      const mark = axis.appendChild(element("span", "muted", tick ? timeText(tick * unit, 6) : "0"));
      mark.style.left = `${(100 * tick * unit) / duration}%`;
    }
  }

  function zoomBy(factor, x = scroller.clientWidth / 2) {
    const share = (scroller.scrollLeft + x) / tracks.clientWidth;
    zoom = Math.min(Math.max(zoom * factor, 1), MOST_TIME_ZOOM);
    tracks.style.width = `${100 * zoom}%`;
    scroller.scrollLeft = share * tracks.clientWidth - x;
    drawAxis();
  }

  function toLane(by) {
    let lane = current.lane + by;
    while (lanes[lane]?.length === 0) lane += by;
    choose(lanes[lane]?.findLast((bar, index) => !index || bar.start <= current.start));
  }

  scroller.onscroll = drawAxis;
  new ResizeObserver(drawAxis).observe(scroller);
  scroller.addEventListener(
    "wheel",
    (event) => {
      if (!event.ctrlKey) return;
      event.preventDefault();
      zoomBy(Math.exp(-event.deltaY * 0.01), event.clientX - scroller.getBoundingClientRect().left);
    },
    { passive: false },
  );
  byId("zoom-in").onclick = () => zoomBy(2);
  byId("zoom-out").onclick = () => zoomBy(0.5);
  const moved = (move) => () => (current ? move() : choose(lanes.flat()[0]));
  const along = (by) => moved(() => choose(lanes[current.lane][lanes[current.lane].indexOf(current) + by]));
  onKeys(panel, {
    ArrowLeft: along(-1),
    ArrowRight: along(1),
    ArrowUp: moved(() => toLane(-1)),
    ArrowDown: moved(() => toLane(1)),
    ...zoomKeys(zoomBy),
  });

  return (card) => {
    const bars = lanes.flat();
    for (const bar of bars) bar.classList.toggle("selected", bar.card === card);
    if (current?.card !== card) current = bars.find((bar) => bar.card === card) ?? null;
    if (!panel.hidden) current?.scrollIntoView({ block: "nearest", inline: "nearest" });
  };
}
