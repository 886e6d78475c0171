function __reprise_offers
    set -l word (commandline --current-token)
    reprise __complete (commandline --current-process --cut-at-cursor --tokenize)[2..] "$word"
end
complete -c reprise -n '__reprise_offers | string length -q' -f -a '(__reprise_offers)'
