# Lies over the default on Windows and in WSL. The terminal there takes Alt+Enter and Ctrl+V.
global:
  ctrl+z: none

composer:
  ctrl+enter: newline
  ctrl+j: newline
  alt+enter: none
  alt+v: paste

text:
  ctrl+z: undo
  ctrl+y: redo
  alt+p: paste_cut
  # Ctrl+Backspace arrives as this in WSL.
  ctrl+h: cut_word_left
