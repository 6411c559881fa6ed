// On the way back from a step, this reopens the lists that were open and returns to the same place.
const place = `${location.pathname} ${new URLSearchParams(location.search).get("q") ?? ""}`;
const lists = [...document.querySelectorAll("details")];
const saved = JSON.parse(sessionStorage.getItem("place"));

if (saved?.place === place) {
  history.scrollRestoration = "manual";
  lists.forEach((list) => (list.open = saved.open.includes(list.id)));
  scrollTo(0, saved.top);
}
addEventListener("pagehide", () => {
  const open = lists.filter((list) => list.open).map((list) => list.id);
  sessionStorage.setItem("place", JSON.stringify({ place, open, top: scrollY }));
});

// The search box takes several lines, but Enter alone searches, as in any other.
document.getElementById("q")?.addEventListener("keydown", (event) => {
  if (event.key !== "Enter" || event.shiftKey || event.isComposing) return;
  event.preventDefault();
  event.target.form.requestSubmit();
});
