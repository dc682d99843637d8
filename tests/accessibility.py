"""What every page must pass in a browser."""


def assert_accessible(page, axe):
    """By axe-core's rules, and with no sideways scroll, on a phone and on a desk."""
    page.evaluate(axe)
    for width in (390, 1280):
        page.set_viewport_size({"width": width, "height": 800})
        found = page.evaluate("axe.run({resultTypes: ['violations']})")["violations"]
        assert [(each["id"], each["nodes"][0]["html"]) for each in found] == []
        assert page.evaluate("document.documentElement.scrollWidth") <= width
