# A style is an optional colour, an optional `on` colour, and any of bold, dim, italic, underlined,
# reversed and crossed_out. Plain text keeps the terminal's own colours, and the others are of
# middle brightness, so this reads on a light background as well as on a dark one.
name: default
styles:
  text: ""
  muted: "#858a93"
  border: "#666b75"
  accent: "#c08422"
  title: "bold"
  selected: "#f5efe4 on #5c4216 bold"
  match: "#c08422 bold underlined"
  ok: "#3f9f5a"
  warning: "#c08422"
  error: "#e0565b"

  heading: "#c08422 bold"
  code: "#2f9aa0"
  link: "#4b8fdd underlined"
  quote: "#858a93 italic"

  keyword: "#b06fd6"
  string: "#4c9a52"
  comment: "#858a93 italic"
  constant: "#d0763a"
  function: "#4b8fdd"
  type: "#2f9aa0"

  added: "#d3ddd4 on #12261a"
  removed: "#e2d4d4 on #2f1519"
  added_word: "#f0fff2 on #1f5c33 bold"
  removed_word: "#fff0f0 on #7a252d bold"
