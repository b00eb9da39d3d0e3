"""`adapt`: fitting a model to some labelled frames from another hospital."""
