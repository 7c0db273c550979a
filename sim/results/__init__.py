"""Result files, comparisons, traces and reports."""
