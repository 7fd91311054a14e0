"""Write the pinned names and the reference pages anew, and say how the promises changed."""

from tests.public import pages, promises

now = promises.current()
print(promises.changes(promises.PINNED.read_text(), now) or "The promises are as they were.")
for path, text in {promises.PINNED: now, **pages.current()}.items():
    path.write_text(text)
