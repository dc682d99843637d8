"""What clinicians see. It shows only what the cloud has stored."""
