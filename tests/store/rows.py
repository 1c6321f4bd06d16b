from llmforecast.tables.questions import read_rows


def read_questions(path, **options):
    return [row.question for row in read_rows(path, **options)]
