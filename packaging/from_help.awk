# Turns a program's --help into its man page or its completions, so that they can't drift from its option table.
# Usage: awk -v program=NAME -v format=man|bash|zsh [-v aliases=NAMES] -f from_help.awk HELP [TEMPLATE]

function trim(text) {
  sub(/^ +/, "", text)
  sub(/ +$/, "", text)
  return text
}

# gsub with plain text on both sides: awks differ over backslashes in a replacement.
function replace(text, old, new,    done, at) {
  while ((at = index(text, old)) > 0) {
    done = done substr(text, 1, at - 1) new
    text = substr(text, at + length(old))
  }
  return done text
}

function roff(text) {
  return replace(replace(text, "\\", "\\e"), "-", "\\-")
}

function print_man_options(    i) {
  for (i = 1; i <= count; i++) {
    print ".TP"
    print "\\fB" roff("--" name[i]) "\\fR" (value[i] == "" ? "" : " \\fI" roff(value[i]) "\\fR")
    print "\\&" roff(help[i])
  }
}

function print_man_commands(    i) {
  for (i = 1; i <= commands; i++) print ".TP\n\\fB" roff(usage[i]) "\\fR\n\\&" roff(purpose[i])
}

# The names whose value matches, as a pattern of `case`.
function taking(pattern,    i, names) {
  names = "--"
  for (i = 1; i <= count; i++) if (value[i] ~ pattern) names = names " | --" name[i]
  return names == "--" ? "--none" : substr(names, 6)
}

function print_bash(    i, handler, names) {
  handler = "_" replace(program, "-", "_")
  for (i = 1; i <= count; i++) names = names " --" name[i]
  print handler "() {"
  print "  local word=$2 option=$3"
  print "  # bash splits --name=value into three words."
  print "  [[ $option != = ]] || option=${COMP_WORDS[COMP_CWORD - 2]}"
  print "  COMPREPLY=()"
  print "  case $option in"
  print "    " taking("^DIR") ") compopt -o dirnames 2>/dev/null ;;"
  print "    " taking("^FILE") ") compopt -o default 2>/dev/null ;;"
  print "    " taking(".") ") ;;"
  print "    *) mapfile -t COMPREPLY < <(compgen -W '" trim(verbs names) "' -- \"$word\") ;;"
  print "  esac"
  print "}"
  print "complete " (commands > 0 ? "-o default " : "") "-F " handler " " trim(program " " aliases)
}

function print_zsh(    i, text, action) {
  print "#compdef " trim(program " " aliases)
  print "_arguments \\"
  if (commands > 0) print "  '1:command:(" trim(verbs) ")' '*:file:_files' \\"
  for (i = 1; i <= count; i++) {
    text = replace(replace(replace(help[i], "[", "\\["), "]", "\\]"), "'", "'\\''")
    action = value[i] ~ /^DIR/ ? "_files -/" : value[i] ~ /^FILE/ ? "_files" : " "
    if (value[i] == "") printf "  '--%s[%s]'", name[i], text
    else printf "  '*--%s=[%s]:%s:%s'", name[i], text, replace(value[i], ":", "\\:"), action
    print (i < count ? " \\" : "")
  }
}

# "  command OPERAND   what it does", before the options.
NR == FNR && count == 0 && /^  [a-z]/ && $1 != program {
  line = substr($0, 3)
  match(line, /  /)
  usage[++commands] = substr(line, 1, RSTART - 1)
  purpose[commands] = trim(substr(line, RSTART))
  verbs = verbs " " $1
}

# "  -h, --name VALUE   what it does". The text may begin, or go on, further in on the next lines.
NR == FNR && /^  (-.,|   ) --/ {
  line = substr($0, 9) "  "
  match(line, /  /)
  help[++count] = trim(substr(line, RSTART))
  split(substr(line, 1, RSTART - 1), words, " ")
  name[count] = words[1]
  value[count] = words[2] ~ /^\[=/ ? "" : words[2]
  next
}
NR == FNR && count > 0 && /^       / { help[count] = trim(help[count] " " trim($0)) }
NR == FNR { next }

$0 == ".\\\" OPTIONS" { print_man_options(); next }
$0 == ".\\\" COMMANDS" { print_man_commands(); next }
{ print }

END {
  if (count == 0) {
    print "from_help.awk: found no option in the help of " program >"/dev/stderr"
    exit 1
  }
  if (format == "bash") print_bash()
  if (format == "zsh") print_zsh()
}
