import pytest

from tests.infrastructure import skip_missing_dependency

CHROMIUM_FLAGS = [
    "--disable-gpu",
    "--disable-quic",
    "--disable-background-networking",
    "--disable-sync",
]
# The rendered size of the smallest text, including any scaling of an SVG element.
MIN_FONT_SIZE_SCRIPT = """Math.min(...[...document.querySelectorAll("text, td, th, p, small")]
  .filter((element) => element.textContent && element.checkVisibility())
  .filter((element) => !element.closest("#js-plotly-tester"))
  .map((element) => {
    const { a, b } = element.getScreenCTM?.() ?? { a: 1, b: 0 };
    return parseFloat(getComputedStyle(element).fontSize) * Math.hypot(a, b);
  }))"""


class ReportPage:
    """A Playwright page whose readers first wait until the report has finished drawing."""

    def __init__(self, page):
        self.page = page

    def wait_until_idle(self):
        self.page.wait_for_selector("body[aria-busy=false]")
        return self.page

    def select_options(self, options):
        for control, value in options.items():
            self.page.select_option(f"[id='{control}']", value)

    def read_texts(self, selector):
        return self.wait_until_idle().locator(selector).all_text_contents()

    def read_traces(self, selector):
        return self.wait_until_idle().locator(selector).first.evaluate("(chart) => chart.data")

    def download_file(self, kind):
        with self.page.expect_download() as event:
            self.page.click(f"#download-{kind}")
        return event.value.suggested_filename, event.value.path().read_bytes()

    def assert_fits_window(self):
        page = self.wait_until_idle()
        assert page.evaluate("document.documentElement.scrollWidth") == page.viewport_size["width"]
        assert page.evaluate(MIN_FONT_SIZE_SCRIPT) >= 10.9
        charts = page.locator(".js-plotly-plot .main-svg:first-child").all()
        assert charts
        assert all(chart.bounding_box()["width"] > 340 for chart in charts)


@pytest.fixture(scope="module")
def browser(find_program):
    executable = find_program("chromium")
    try:
        from playwright.sync_api import sync_playwright
    except ImportError:
        skip_missing_dependency("playwright")
    with sync_playwright() as playwright:
        yield playwright.chromium.launch(executable_path=executable, args=CHROMIUM_FLAGS)


@pytest.fixture
def open_report(browser):
    """Open files offline. Fail on a console message, exception, dialog or other request."""
    context, events, requests, files = browser.new_context(offline=True), [], [], set()
    context.set_default_timeout(120_000)
    context.on("request", lambda request: requests.append(request.url))

    def open_file(path, fragment="", width=1280):
        page = context.new_page()
        page.set_viewport_size({"width": width, "height": 900})
        for event in ("console", "pageerror", "dialog"):
            page.on(event, lambda payload: events.append(str(payload)))
        files.add(path.as_uri())
        page.goto(path.as_uri() + fragment)
        return ReportPage(page)

    yield open_file
    context.close()
    assert events == []
    assert {url.partition("#")[0] for url in requests if not url.startswith("blob:")} == files
