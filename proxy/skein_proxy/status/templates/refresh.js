// Replaces the sections that have changed, and gives the focus back to the link that had it.
const main = document.querySelector("main");
const stale = document.getElementById("stale");
const written = new WeakMap([...main.children].map((section) => [section, section.outerHTML]));

function show(fresh) {
  const focused = document.activeElement.id;
  const sections = [...fresh.children].map((section) => {
    const old = document.getElementById(section.id);
    if (old && written.get(old) === section.outerHTML) return old;
    written.set(section, section.outerHTML);
    return section;
  });
  [...main.children].filter((old) => !sections.includes(old)).forEach((old) => old.remove());
  sections.forEach((section, at) => {
    if (main.children[at] !== section) main.insertBefore(section, main.children[at] ?? null);
  });
  document.getElementById(focused)?.focus({ preventScroll: true });
}

async function refresh() {
  try {
    if (!document.hidden) {
      const reply = await fetch(location.href);
      const html = new DOMParser().parseFromString(await reply.text(), "text/html");
      show(html.querySelector("main"));
      stale.hidden = true;
    }
  } catch {
    stale.hidden = false;
  }
  setTimeout(refresh, 1000);
}
setTimeout(refresh, 1000);
