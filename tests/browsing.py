"""A browser's tab that remembers all that went wrong in it."""

from axe_playwright_python.sync_playwright import Axe

_WIDE = """[innerWidth, ...[...document.querySelectorAll("body *")]
    .filter((each) => each.getBoundingClientRect().right > innerWidth)
    .slice(0, 3).map((each) => each.outerHTML.slice(0, 200))]"""


def new_tab(browser, allowed, **options):
    """A request to an address that does not begin with `allowed` is a complaint."""
    page = browser.new_context(**options).new_page()
    page.complaints = []
    page.on("console", lambda message: page.complaints.append(message.text))
    page.on("pageerror", lambda error: page.complaints.append(str(error)))
    page.on(
        "request", lambda r: r.url.startswith(("data:", allowed)) or page.complaints.append(r.url)
    )
    return page


def serious_faults(page):
    """What axe-core finds, with all that is folded laid open."""
    page.evaluate("document.querySelectorAll('details').forEach((each) => each.open = true)")
    return [
        (fault["id"], fault["nodes"][0]["html"][:200])
        for fault in Axe().run(page).response["violations"]
        if fault["impact"] in ("serious", "critical")
    ]


def fits(page, widths=(320, 390, 768, 980, 1280)):
    for width in widths:
        page.set_viewport_size({"width": width, "height": 800})
        assert page.evaluate("document.documentElement.scrollWidth") <= width, page.evaluate(_WIDE)
