"""Many examinations: screening each, counting lesions over all, and the index page."""
