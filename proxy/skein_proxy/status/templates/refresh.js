let shown = document.querySelector("main").innerHTML;
setInterval(async () => {
  const stale = document.getElementById("stale");
  try {
    const html = await (await fetch(location.href)).text();
    const fresh = new DOMParser().parseFromString(html, "text/html").querySelector("main").innerHTML;
    if (fresh !== shown) document.querySelector("main").innerHTML = shown = fresh;
    stale.hidden = true;
  } catch {
    stale.hidden = false;
  }
}, 2000);
