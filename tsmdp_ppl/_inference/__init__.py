"""The posterior given a log: `fit`, checks of the model, cross-validation and the export to ArviZ."""
