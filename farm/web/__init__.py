"""The dashboard, its API and the HTML report. See docs/dashboard.md."""
