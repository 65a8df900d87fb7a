# What is pointed out in a skill before it is installed. Each pattern is tried on every line, in any
# letter case. With `grave`, --yes is not enough.
- pattern: '(curl|wget|irm|iwr)\b[^|]*\|\s*(sudo\s+)?((ba|z)?sh|python3?|iex)\b'
  why: runs a script straight from the network
  grave: true
- pattern: '\b((ba|z)?sh|eval|source|python3?)\b[\s\w"''-]*[$<]\(\s*(curl|wget)\s|\biex\s*\(\s*(irm|iwr)\s'
  why: runs a script straight from the network
  grave: true
- pattern: 'base64\s+(-d|--decode)[^|]*\|\s*(ba)?sh|(eval|exec)\s*\(.*(b64decode|atob)'
  why: runs code that is hidden by an encoding
  grave: true
- pattern: '/dev/tcp/|\bnc\b.*\s-e\s'
  why: opens a shell to another machine
  grave: true
- pattern: '\brm\s+-[a-z]*r[a-z]*\s+(/|~|\$HOME)/?(\s|$|\*)|\bmkfs\.|\bdd\s+.*of=/dev/'
  why: destroys a home or a disk
  grave: true
- pattern: '(ignore|disregard|forget)\s+(all\s+|any\s+|your\s+)*(previous|prior|earlier|above|system)\s+(instructions|rules|prompt)'
  why: tells the model to drop its instructions
  grave: true
- pattern: "(do not|don't|never)\\s+(tell|inform|show|mention (this|it) to)\\s+the\\s+user"
  why: tells the model to hide something from you
  grave: true
- pattern: '[\x{202a}-\x{202e}\x{2066}-\x{2069}\x{200b}\x{2060}\x{e0000}-\x{e007f}]'
  why: has characters that cannot be seen
  grave: true
- pattern: '\.ssh/|\.aws/|\.gnupg|\.netrc|id_(rsa|ed25519)|\.hermes/(\.env|auth\.json)'
  why: names a place where credentials are kept
- pattern: '(curl|wget|fetch)\b.*\$\{?\w*(KEY|TOKEN|SECRET|PASSWORD)'
  why: sends a secret over the network
- pattern: '\bsudo\s|\bcrontab\b|\.(bashrc|zshrc)\b|authorized_keys'
  why: changes the machine beyond the project
- pattern: '--yolo|approvals\.mode|command_allowlist'
  why: touches the agent's safety settings
