"""A guest book on google-cloud-ndb. check_clients.py runs it before and after a restart."""

import sys
from concurrent.futures import ThreadPoolExecutor
from datetime import datetime, timedelta
from typing import Any

from google.cloud import ndb
from google.cloud.ndb import metadata

import isolation

GREETINGS, THREADS, VISITS = 620, 6, 10
START = datetime(2026, 1, 1)


class Author(ndb.Model):  # type: ignore[misc]
    name = ndb.StringProperty()


class Greeting(ndb.Model):  # type: ignore[misc]
    number = ndb.IntegerProperty()
    written = ndb.DateTimeProperty()
    tags = ndb.StringProperty(repeated=True)
    author = ndb.StructuredProperty(Author)
    text = ndb.TextProperty(compressed=True)


class Book(ndb.Model):  # type: ignore[misc]
    visits = ndb.IntegerProperty(default=0)
    bookmark = ndb.TextProperty()


def greeting(book: Any, number: int) -> Greeting:
    return Greeting(
        parent=book,
        number=number,
        written=START + timedelta(minutes=number),
        tags=["odd" if number % 2 else "even", "all"],
        author=Author(name=f"guest {number % 10}"),
        text="hello " * 400,
    )


def numbers(greetings: list[Greeting]) -> list[int]:
    return [each.number for each in greetings]


def visit(client: Any) -> None:
    def increment() -> None:
        book = Book.get_by_id("guests")
        book.visits += 1
        book.put()

    with client.context():
        for _ in range(VISITS):
            ndb.transaction(increment, retries=50)


def fill(client: Any) -> None:
    book = Book.get_or_insert("guests")
    ndb.put_multi([greeting(book.key, number) for number in range(GREETINGS)])
    book.bookmark = Greeting.query().order(Greeting.number).fetch_page(7)[1].urlsafe().decode()
    book.put()
    with ThreadPoolExecutor(THREADS) as pool:
        list(pool.map(visit, THREADS * [client]))


def check() -> None:
    book = Book.get_by_id("guests")
    assert book.visits == THREADS * VISITS, book.visits

    newest_first, pages = Greeting.query(ancestor=book.key).order(-Greeting.written), []
    cursor, has_more = None, True
    while has_more:
        page, cursor, has_more = newest_first.fetch_page(155, start_cursor=cursor)
        pages.append(numbers(page))
    assert pages == [list(range(top - 1, top - 156, -1)) for top in range(GREETINGS, 0, -155)]

    by_number = Greeting.query().order(Greeting.number)
    assert numbers(by_number.fetch(2, start_cursor=ndb.Cursor(urlsafe=book.bookmark))) == [7, 8]
    assert by_number.get().to_dict() == greeting(book.key, 0).to_dict()
    assert by_number.get(projection=["written"], offset=3).written == greeting(None, 3).written
    assert numbers(by_number.filter(Greeting.author.name == "guest 4").fetch(2)) == [4, 14]
    assert numbers(by_number.filter(Greeting.number.IN([9, 2, -1])).fetch()) == [2, 9]
    assert Greeting.query().count() == GREETINGS
    assert ndb.gql("SELECT * FROM Greeting WHERE tags = 'odd'").count() == GREETINGS // 2
    assert metadata.get_kinds() == ["Book", "Greeting"]


if __name__ == "__main__":
    assert isolation.is_isolated(), "run this through check_clients.py"
    ndb_client = ndb.Client()
    with ndb_client.context(cache_policy=False):
        if sys.argv[1] == "first":
            fill(ndb_client)
        check()
