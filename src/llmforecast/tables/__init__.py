"""Reading and writing users' tables: CSV, Excel workbooks, JSON and data frames."""
