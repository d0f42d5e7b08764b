"""Precision, linear algebra, the loop driver, results and statuses."""
