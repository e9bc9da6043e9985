"""An assessment as terminal text, Markdown, HTML, JSON and JUnit XML."""
