"""A run as one HTML file that works offline."""

from stepscope.features.report.command import build_report

__all__ = ["build_report", "report"]  # `report` needs the page's code, so it is imported only when used
