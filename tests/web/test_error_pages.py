def test_unknown_path_gets_error_page(client):
    response = client.get("/no/such/page")
    assert response.status_code == 404
    assert "No page has this address." in response.text


def test_error_page_has_navigation_in_browser(open_url):
    page = open_url("/no/such/page")
    assert page.get_by_role("navigation").get_by_role("link").all_inner_texts() == [
        "Now",
        "History",
        "Sessions",
    ]
