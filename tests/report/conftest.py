import pytest

from browsing import new_tab
from support import profjob


@pytest.fixture
def opened(browser, home):
    tabs, address = [], (home / "page.html").as_uri()

    def open_page(words, **options):
        assert profjob(*words, "-o", "page.html").stderr == ""
        tabs.append(new_tab(browser, address, **options))
        tabs[-1].goto(address)
        return tabs[-1]

    yield open_page
    for tab in tabs:
        tab.context.close()
    assert [text for tab in tabs for text in tab.complaints] == []
