"""Generate shell scripts with a canary in every position except a program's name."""

CANARY = "canaryx"

_BASH_VALUES = (
    *("@", "'@;@'", '"@ && @ | @"', '"@\n@ @\n@"', "'@\n@'", "$'@\\'; @'", '"@\\"; @"', "@\\ @", "@\\;@"),
    *("@\\\n@", "@$", "$(printf @:@ | base64)", '"$(printf "@; @")"', "`printf @`", "${NAME:-@}", "/@/@"),
    *("https://@:@/@?@=@", f'"{"@ " * 120}"', '"$(cat <<END\n@\n@ @\nEND\n)"', "é@", "{@,@}"),
)
_BASH_PREFIXES = (
    *("", "", "KEY=% ", "KEY=% OTHER=% ", "sudo -u % ", "sudo -p % ", "env KEY=% ", "env -u % ", "env -S % "),
    *("timeout -s % 5 ", "timeout % ", "nice -n % ", "exec -a % ", "time ", "ssh % ", "2>% "),
)
_BASH_COMMANDS = (
    *("curl -H % %", "git % %", "git -c % push %", "make %", "npm run %", "npx %", "docker -H % %", "aws %"),
    *("echo %", "echo % > %", "cd %", "bash -c %", "python3 %", "psql <<< %", "diff <(printf %) %"),
)
_BASH_STATEMENTS = (
    *("&", "&", "&", "( & )", "{ &; }", "if [ % = % ]; then &; fi", "for name in % %; do &; done"),
    *("case % in @) & ;; esac", "KEY=%; &", "export KEY=%; &", "KEYS=(% %); &", "# @; @\n&"),
    *("echo <<END\n@ @\n@\nEND\n&", "echo <<-'END'\n\t@\n\tEND\n&"),
)
_POWERSHELL_VALUES = ("'@;@'", '"@\n@"', '"@`"; @"', "'@''; @'", "\"$(Write-Output '@')\"", "('@')")
_POWERSHELL_STATEMENTS = (
    *("$key = %", "$env:KEY = %", "git @ %", "Invoke-RestMethod -Uri % -Body @", "Write-Host % @"),
    *("& 'C:\\bin\\tool.exe' @ %", "<# @\n@ #> Get-Item %", "if ($key -eq %) { npm @ }", "curl `\n@"),
)


def generate_bash_script(generator):
    statements = []
    for _ in range(generator.randint(1, 3)):
        command = generator.choice(_BASH_PREFIXES) + generator.choice(_BASH_COMMANDS)
        statements.append(generator.choice(_BASH_STATEMENTS).replace("&", command))
    script = generator.choice(("; ", " && ", " || ", " | ", "\n", "\r\n")).join(statements)
    return _fill_template(script, _BASH_VALUES, generator)


def generate_powershell_script(generator):
    statements = [*generator.choices(_POWERSHELL_STATEMENTS, k=2), "Get-Date"]
    script = generator.choice(("; ", "\n", "\r\n")).join(statements)
    return _fill_template(script, _POWERSHELL_VALUES, generator)


def _fill_template(template, values, generator):
    """Replace each `%` with one of `values`, and each `@` with the canary."""
    first, *rest = template.split("%")
    script = first + "".join(generator.choice(values) + text for text in rest)
    return script.replace("@", CANARY)
