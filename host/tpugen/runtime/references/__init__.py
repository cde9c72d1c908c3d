"""Gives `check` references other than the golden model, which shares the compiler's mistakes."""
