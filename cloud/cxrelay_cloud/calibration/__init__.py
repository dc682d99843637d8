"""From a site's stored cases to profiles that its admin can choose among and approve."""
