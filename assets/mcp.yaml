# The servers of `hermes mcp install`.
#
# They start in the user's home folder: npx and uvx obey files in the folder that they start in,
# and a project could thus choose what runs outside the sandbox.

filesystem:
  about: Read and write the project's files
  server:
    command: npx
    args: [-y, "@modelcontextprotocol/server-filesystem", "${workspaceFolder}"]
    cwd: "~"

git:
  about: Read and change git repositories
  server:
    command: uvx
    args: [mcp-server-git]
    cwd: "~"

github:
  about: Issues, pull requests and code on GitHub
  server:
    url: https://api.githubcopilot.com/mcp/
    headers:
      Authorization: Bearer ${GITHUB_PERSONAL_ACCESS_TOKEN}

fetch:
  about: Fetch web pages, those at private addresses too
  server:
    command: uvx
    args: [mcp-server-fetch]
    cwd: "~"

playwright:
  about: Drive a browser
  server:
    command: npx
    args: [-y, "@playwright/mcp@latest"]
    cwd: "~"
