"""The one form for dynamics, its roll-out, and the Model and Prediction that users see."""
