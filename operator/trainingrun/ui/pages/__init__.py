"""One module for each group of pages. A page is a function from a request to a template and its values."""
