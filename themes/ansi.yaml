# Every skin falls back to these where there are 16 colours or none. Black, white and the greys are
# left out, since any of them may be the ground.
description: Your terminal's own 16 colours
styles:
  muted: dim
  border: dim
  accent: magenta
  selected: reset not_dim reversed
  ok: green
  warning: magenta bold
  error: red
  code: cyan
  keyword: magenta
  constant: red
  function: bold
  added: green
  removed: red
  added_word: green reversed
  removed_word: red reversed
