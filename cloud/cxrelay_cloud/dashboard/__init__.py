"""The clinicians' web pages and the JSON API. They show only what the cloud has stored."""
