# The build caches that commands may write to in the sandbox. One that does not exist yet is made
# if its program is installed. `base` is a variable that moves it, and then replaces `under`.
- { program: cargo, base: CARGO_HOME, under: .cargo, folders: [registry, git], files: [.package-cache, .package-cache-mutate, .global-cache] }
- { program: cargo, base: CARGO_TARGET_DIR }
- { program: npm, base: npm_config_cache, under: .npm }
- { program: sh, base: XDG_CACHE_HOME, under: .cache }
- { program: sandbox-exec, under: Library/Caches }
- { program: pnpm, under: .local/share/pnpm/store }
- { program: yarn, under: .yarn/berry }
- { program: bun, under: .bun/install/cache }
- { program: go, base: GOPATH, under: go, folders: [pkg] }
- { program: mvn, under: .m2, folders: [repository, wrapper] }
- { program: gradle, base: GRADLE_USER_HOME, under: .gradle, folders: [caches, daemon, native, wrapper, .tmp] }
- { program: sbt, under: .ivy2/cache }
- { program: dotnet, under: .nuget/packages }
- { program: ccache, base: CCACHE_DIR }
- { program: dart, under: .pub-cache/hosted }
