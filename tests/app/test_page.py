"""The first screen, on the demo run."""

from playwright.sync_api import expect


def test_it_opens_ready_to_compare_and_asks_no_other_host(demo_app, page, browser):
    asked = []
    page.on("request", lambda request: asked.append(request.url))
    page.goto(demo_app.url)
    expect(page.locator(".pane")).to_have_count(2)
    page.locator(".composer .send").click()
    expect(page.locator(".pane .ending")).to_have_text(["Reached the length limit"] * 2)
    early, late = page.locator(".pane .reply").all_inner_texts()
    assert early != late
    assert len(set(page.locator("[data-term=seed]:visible").all_inner_texts())) == 1
    expect(page.locator(".residents")).to_contain_text("Toy, step 3,000")
    assert [url for url in asked if not url.startswith((demo_app.url, "data:", "blob:"))] == []

    other = browser.new_page()
    other.goto(demo_app.url)
    expect(other.locator(".pane .hint:visible")).to_have_count(2)
    other.close()

    page.get_by_role("button", name="Clear").click()
    expect(page.locator(".pane .turn")).to_have_count(0)


def test_four_panes_name_their_checkpoints_in_full_and_say_once_what_is_unknown(demo_app, page):
    page.goto(demo_app.url)
    for _ in range(2):
        page.locator(".add-pane").click()
    page.locator(".pane select").last.select_option("smollm2-135m-instruct")
    facts = page.locator(".pane .facts").last
    expect(facts.locator(".name:visible")).to_have_text("SmolLM2 135M Instruct")
    expect(facts.locator("dt").last).to_have_text("Step, tokens seen, loss, learning rate")
    expect(facts.locator(".unknown")).to_have_count(1)
    expect(page.locator(".pane .facts").first.locator(".unknown")).to_have_count(0)


def test_on_a_slow_line_nothing_can_be_sent_before_the_script_has_come(demo_app, page):
    held = []
    page.route("**/page/static/main.js", lambda route: held.append(route))
    page.goto(demo_app.url, wait_until="commit")
    box = page.locator(".composer .send").bounding_box()
    page.mouse.click(box["x"] + 5, box["y"] + 5)
    while not held:
        page.wait_for_timeout(50)
    held[0].continue_()
    expect(page.locator(".pane")).to_have_count(2)
    assert (len(held), "prompt=" in page.url) == (1, False)


def test_the_curve_marks_the_panes_and_picks_a_checkpoint(demo_app, page):
    page.goto(demo_app.url)
    plot = page.locator(".curve .plot")
    expect(plot.locator(".textpoint")).to_have_text(["A", "B"])
    page.locator(".curve [name=log_x]").check()
    page.wait_for_function("document.querySelector('.curve .plot').layout.xaxis.type === 'log'")

    page.locator(".pane select").first.focus()
    plot.scroll_into_view_if_needed()
    x, y = plot.evaluate(
        """(plot) => {
          const trace = plot.data.find((trace) => trace.customdata?.includes("demo-1000"));
          const index = trace.customdata.indexOf("demo-1000"), { xaxis, yaxis } = plot._fullLayout;
          const box = plot.getBoundingClientRect();
          return [box.x + xaxis._offset + xaxis.d2p(trace.x[index]), box.y + yaxis._offset + yaxis.d2p(trace.y[index])];
        }"""
    )
    page.mouse.move(x, y)
    expect(plot.locator(".hovertext")).to_be_visible()
    page.mouse.click(x, y)
    expect(page.locator(".pane select").first).to_have_value("demo-1000")
    expect(page.locator(".pane .facts").first).to_contain_text("3.07 million")
