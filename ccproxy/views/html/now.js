// The Now view: count the sessions that need attention in the tab's title.

function updateTitle() {
  const counts = ["waiting", "dead"].flatMap((state) => {
    const count = document.querySelectorAll(`.session-card.${state}`).length;
    return count ? [`${count} ${state}`] : [];
  });
  document.title = [...counts, "ccproxy", "Now"].join(" · ");
}

updateTitle();
addEventListener("partrefresh", updateTitle);
