"""A page as one HTML file that loads nothing and runs nothing."""

import jinja2

from rollout_cli.escaping import printable
from rollout_cli.reports.page import Bar, Chart, Page, counts, state_in_words


def as_html(page: Page) -> str:
    environment = jinja2.Environment(
        loader=jinja2.PackageLoader("rollout_cli.reports", "."),
        autoescape=True,
        finalize=lambda value: printable(value) if isinstance(value, str) else value,
        undefined=jinja2.StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
        keep_trailing_newline=True,
    )
    html = environment.get_template("page.html").render(
        page=page, state_in_words=state_in_words, counts=counts, length=_length
    )
    # ASCII is the same page whatever encoding a shell redirects it in.
    return html.encode("ascii", "xmlcharrefreplace").decode()


def _length(bar: Bar, chart: Chart) -> float:
    """In percent. A bar that is not empty stays visible."""
    full = chart.full or max(other.value for group in chart.groups for other in group.bars)
    return round(min(max(100 * bar.value / full, 0.6), 100), 2) if bar.value > 0 else 0
