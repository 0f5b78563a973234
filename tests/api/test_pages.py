import re

import pytest


@pytest.mark.parametrize("path", ["/", "/docs"])
def test_a_page_and_all_that_it_names_come_from_here_without_a_key(make_client, path):
    client = make_client(api_keys=["key"])
    page = client.get(path)
    assert page.headers["content-security-policy"].startswith("default-src 'self'")
    links = re.findall(r'(?:src|href)="([^"]+)"', page.text)
    assert links and all("//" not in link and client.get(f"/{link}").is_success for link in links)


def test_only_the_pages_files_are_served(client):
    assert client.get("/static/settings.py").status_code == 404


def test_describe_tells_what_a_fit_would_read(client):
    table = "site,mass,length\nnorth,1,4\nsouth,2,\n"
    found = client.post("/describe", content=table, headers={"content-type": "text/csv"}).json()
    assert (found["rows"], found["dimensions"], found["columns"]) == (2, 2, ["mass", "length"])
    assert "'site'" in found["warnings"][0]["message"]
