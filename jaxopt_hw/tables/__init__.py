"""Users' files: readers, formulas, design matrices and model files. Nothing in a file is ever executed."""
