"""The HTML page in a real browser."""

import html
import json
import os
import re
import shutil
import subprocess

from tdsl.command.main import main

SOURCE = """\
def f(a: u8[H, W], b: u8[H, W]):
    # </div><script>document.title = "taken"</script><img src=x onerror="document.title = 'taken'"> $code
    assert W != 7, "</div><script>document.title = 'taken'</script>"
    gap = sub(a, b)
    mixed = gap ^ a
    return mixed & b
"""

CLICKS = """<script>
const texts = selector => [...document.querySelectorAll(selector)].map(each => each.textContent).join("\\n");
const seen = {title: document.title, source: texts("#source .text div"), passes: texts("summary")};
seen.loaded = performance.getEntriesByType("resource").length;
for (const line of [4, 5]) {
  document.querySelector(`#source [data-line="${line}"]`).click();
  seen[line] = {source: texts("#source .chosen"), ir: texts("#passes div.chosen"), code: texts("#code .chosen")};
}
seen.colour = getComputedStyle(document.querySelector("#code .chosen")).backgroundColor;
document.body.innerHTML = "<pre></pre>";
document.querySelector("pre").textContent = JSON.stringify(seen);
</script>"""


def in_browser(page):
    flags = "headless disable-gpu disable-quic no-first-run disable-background-networking disable-component-update"
    flags += " disable-sync dump-dom" + " no-sandbox" * (os.geteuid() == 0)
    command = [shutil.which("chromium") or "chromium", *(f"--{flag}" for flag in flags.split())]
    command += [f"--user-data-dir={page.parent / 'profile'}", page.as_uri()]
    shown = subprocess.run(command, capture_output=True, text=True, check=True, timeout=120).stdout
    return json.loads(html.unescape(re.search("<pre>(.*)</pre>", shown, re.DOTALL)[1]))


def test_choosing_a_line_highlights_what_it_became(tmp_path):
    source, page = tmp_path / "f.tdsl", tmp_path / "page.html"
    source.write_text(SOURCE)
    assert main(["ir", str(source), "--html", "--target", "neon", "-o", str(page)]) == 0
    page.write_text(page.read_text().replace("</body>", CLICKS + "</body>"))
    seen = in_browser(page)

    assert (seen["title"], seen["source"], seen["loaded"]) == ("f on neon", SOURCE, 0)
    assert re.search(r"vectorize \+\d+ -\d+", seen["passes"])
    assert seen["4"]["source"] == "    gap = sub(a, b)"
    assert "sat_sub" in seen["4"]["ir"] and "sat_sub" not in seen["5"]["ir"]
    assert "vqsubq_u8" in seen["4"]["code"] and "vqsubq_u8" not in seen["5"]["code"]
    assert "veorq_u8" in seen["5"]["code"]
    assert seen["colour"] != "rgba(0, 0, 0, 0)"
