"""The local web app. Its routes parse the URL, call the queries and render `views/html`."""
