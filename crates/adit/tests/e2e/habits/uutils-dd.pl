#!/usr/bin/perl
# A stand-in for uutils' dd 0.0.30. That writes each block once to a line-buffered stdout, and goes on after a short write
# only with iflag=fullblock. The buffer takes what follows a block's last newline only if that is under 1 KiB.
use strict;

my %operands = map { split /=/, $_, 2 } @ARGV;
exec '/bin/dd', @ARGV if $operands{of} || $operands{iflag} =~ /fullblock/;
open STDIN, '<', $operands{if} or die "$operands{if}: $!\n" if $operands{if};
my $size = $operands{bs} // 512;
$size =~ /^\d+$/ or die "the stand-in for dd takes only a plain number for bs\n";

$| = 1;
my $blocks = 0;
while ($blocks != ($operands{count} // -1) && sysread STDIN, my $block, $size) {
    $block =~ s/\n[^\n]{1024,}\z/\n/;
    print $block;
    $blocks++;
}
print STDERR "0+$blocks records in\n0+$blocks records out\n";
